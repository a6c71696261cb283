from lit_d2l.cli.main import main

main()
