from nnapy.cli import main

main()
