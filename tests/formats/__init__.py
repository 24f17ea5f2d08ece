"""What each released format left behind. `keep.py` adds the present one."""
