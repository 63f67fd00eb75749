"""Holds `vela.ini`, which is installed as package data."""
