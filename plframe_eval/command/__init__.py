"""What the command line needs besides the library: reading users' files and printing tables."""
