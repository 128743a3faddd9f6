#!/bin/sh
# Installs or upgrades cxr-daemon from this checkout. The configuration and the data are kept.
set -eu

usage() {
    cat <<'END'
usage: install.sh [--wheels DIR] [--extras LIST] [--gpu | --cpu] [--root DIR]
  --wheels DIR   install from this folder of wheels, with no internet
  --extras LIST  postgres, keras or ray, with commas; remembered for upgrades
  --gpu, --cpu   whether to use an NVIDIA GPU: for Keras if that is an extra, else for ONNX Runtime; remembered
  --root DIR     lay the files out under DIR, and leave users and services alone
PYTHON names the interpreter, 3.11 to 3.13.
END
}

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

checkout=$(cd "$(dirname "$0")/.." && pwd)
root='' wheels='' extras=unset device=unset
while [ $# -gt 0 ]; do
    case $1 in
    --wheels) wheels=$(realpath -e "${2:?needs a folder}") && shift ;;
    --extras) extras=${2?needs a list} && shift ;;
    --root) root=$(realpath -m "${2:?needs a folder}") && shift ;;
    --gpu | --cpu) device=${1#--} ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
    esac
    shift
done

home=$root/opt/cxr-daemon
config=$root/etc/cxr-daemon/config.toml
units=$root/etc/systemd/system
[ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "run this as root"
[ "$extras" != unset ] || extras=$(cat "$home/current/extras" 2>/dev/null || true)
[ "$device" != unset ] || device=$(cat "$home/current/device" 2>/dev/null || echo cpu)

python=''
for candidate in ${PYTHON:-/usr/bin/python3 /usr/bin/python3.13 /usr/bin/python3.12 /usr/bin/python3.11}; do
    if "$candidate" -c 'import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null; then
        python=$candidate && break
    fi
done
[ -n "$python" ] || fail "this needs Python 3.11 to 3.13 with venv: apt install python3-venv, or dnf install python3.12"

# Each release gets an environment of its own, so that a failed upgrade leaves the running one whole.
umask 022
mkdir -p "$home/releases" "$units" "$root/usr/local/bin" "$root/etc/sysusers.d"
release=$(mktemp -d "$home/releases/$(date +%Y%m%d-%H%M%S)-XXX")
trap 'rm -rf "$release"' EXIT
chmod 755 "$release"
echo "Installing into $release"
"$python" -m venv "$release"

pip_install() {
    "$release/bin/pip" install --quiet --no-compile --disable-pip-version-check --constraint "$checkout/deploy/constraints.txt" \
        ${wheels:+--no-index --find-links "$wheels"} "$@"
}

package=$checkout
if [ -n "$wheels" ]; then
    package=$(find "$wheels" -maxdepth 1 -name 'cxr_daemon-*.whl' | sort -V | tail -n 1)
    [ -n "$package" ] || fail "$wheels holds no cxr_daemon wheel"
fi
# TensorFlow needs CUDA 12 and ONNX Runtime CUDA 13, whose cuDNN wheels overwrite each other. Only one gets the GPU.
case $device,$extras in
gpu,*keras*) gpu_engine=keras wanted=$extras,keras-gpu ;;
gpu,*) gpu_engine=onnx wanted=$extras ;;
*) gpu_engine='' wanted=$extras ;;
esac
pip_install "$package${wanted:+[$wanted]}"
[ "$gpu_engine" != keras ] || echo 'The GPU serves the Keras engine: set engine = "keras" in [model].'
if [ "$gpu_engine" = onnx ]; then
    # The two ONNX Runtime distributions share one folder.
    "$release/bin/pip" uninstall --quiet --yes onnxruntime
    pip_install 'onnxruntime-gpu[cuda,cudnn]'
else
    rm -f "$release"/lib/*/site-packages/onnxruntime/capi/libonnxruntime.so.* # for C programs; Python has its own copy
fi
"$release/bin/pip" uninstall --quiet --yes pip setuptools 2>/dev/null
echo "$extras" >"$release/extras"
echo "$device" >"$release/device"
# The demo tries the release, and leaves the bytecode that the confined service cannot write for itself.
env -u PYTHONDONTWRITEBYTECODE "$release/bin/cxr-daemon" demo | grep 'SR, ORU' >/dev/null ||
    fail "the new release failed its trial; nothing was changed"

[ -e "$config" ] || "$release/bin/cxr-daemon" init --config "$config" --data-dir "$root/var/lib/cxr-daemon" >/dev/null
install -m 644 "$checkout/systemd/cxr-daemon.sysusers" "$root/etc/sysusers.d/cxr-daemon.conf"
previous=$(readlink "$home/current" || true)
if [ -d "$previous" ] && [ -e "$units/cxr-daemon.service" ]; then
    cp "$units/cxr-daemon.service" "$previous/" # for `cxr-daemon rollback`
fi
install -m 644 "$checkout/systemd/cxr-daemon.service" "$units/"
rm -f "$units/cxr-daemon.service.d/gpu.conf" "$units/cxr-daemon-gpu.service"
if [ "$device" = gpu ]; then
    install -m 644 "$checkout/systemd/cxr-daemon-gpu.service" "$units/"
    install -D -m 644 "$checkout/systemd/gpu.conf" "$units/cxr-daemon.service.d/gpu.conf"
fi

ln -sfn "$release" "$home/current.new" && mv -T "$home/current.new" "$home/current"
trap - EXIT
ln -sfn "$home/current/bin/cxr-daemon" "$root/usr/local/bin/cxr-daemon"
[ -z "$previous" ] || ln -sfn "$previous" "$home/previous"

if [ -z "$root" ]; then
    systemd-sysusers /etc/sysusers.d/cxr-daemon.conf
    install -d -m 700 -o cxr-daemon -g cxr-daemon /var/lib/cxr-daemon
    chgrp cxr-daemon /etc/cxr-daemon "$config" && chmod 750 /etc/cxr-daemon && chmod 640 "$config"
    if [ -d /run/systemd/system ]; then
        systemctl daemon-reload
        if [ -n "$previous" ]; then systemctl try-restart cxr-daemon; else systemctl enable --now cxr-daemon; fi ||
            fail "the service did not start: see journalctl -u cxr-daemon"
    else
        echo "systemd is not running here, so the service was not started."
    fi
fi

for old in "$home"/releases/*; do
    [ "$old" = "$release" ] || [ "$old" = "$previous" ] || rm -rf "$old"
done
echo "Installed. Edit $config, then run: cxr-daemon doctor && systemctl restart cxr-daemon"
