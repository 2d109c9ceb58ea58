from embedbank.cli import main

main()
