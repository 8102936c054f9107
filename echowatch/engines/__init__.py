"""Model bundles and the back ends that run them. Arrays in, arrays out; knows no instrument."""
