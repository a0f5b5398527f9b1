"""The methods of both papers and their parts, each checkable against its equations."""
