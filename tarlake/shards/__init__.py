"""What is inside a shard: tar headers, the names of members, field codecs and checksums."""
