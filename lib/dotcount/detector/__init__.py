"""Our detector, which learns boxes from the outlines that it fits round dots."""
