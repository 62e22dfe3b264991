from mpplanner.cli.main import main

main()
