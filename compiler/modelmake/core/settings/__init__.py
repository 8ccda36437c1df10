"""What a build is configured with: its folders, its remote cache and its options."""
