"""From records to stored shards and indexes, for `Writer` and for the parts of a conversion."""
