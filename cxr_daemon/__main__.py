from cxr_daemon.cli import main

main()
