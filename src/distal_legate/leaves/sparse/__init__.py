"""Walks over coordinate trees."""
