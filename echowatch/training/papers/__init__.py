"""The methods of the four papers, at their own size, fitted to the inputs and outputs of the streams."""
