from numlever.cli import main

main()
