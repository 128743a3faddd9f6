"""Labels files, as `cxr-daemon validate` and `cxr-train` both read them."""
