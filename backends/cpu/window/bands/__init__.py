"""Plans the kernel that filters images and volumes a band of lines at a time."""
