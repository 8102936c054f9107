"""The land-cover paper: U-Net, PSPNet and HRNet on dual-polarisation composites."""
