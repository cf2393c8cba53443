from gpuroom.cli import main

main()
