from csilink.cli.main import main

main()
