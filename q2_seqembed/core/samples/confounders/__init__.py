"""Checking whether sequencing depth or the amplicon could account for a score."""
