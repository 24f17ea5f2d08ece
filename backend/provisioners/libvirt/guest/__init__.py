"""What runs inside a VM. It is copied there, and never imported."""
