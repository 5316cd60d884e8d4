"""Warnings about legal graphs."""
