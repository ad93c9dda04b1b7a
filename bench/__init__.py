"""fastlock beside its peers and the physical limits. Run it with ci/bench."""
