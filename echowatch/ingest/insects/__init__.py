"""Readers that turn target lists, count matrices and Cloudnet files into one form of scans."""
