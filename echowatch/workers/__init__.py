"""The pool of child processes in which files and models meet native code."""
