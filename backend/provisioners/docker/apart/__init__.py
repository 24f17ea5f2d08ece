"""Programs that enter a container's mount namespace. See `backend.provisioners.mounting`."""
