"""All knowledge of Nsight Systems: finding it, its options, recording, exporting and reading."""
