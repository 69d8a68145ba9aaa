"""Seeing a computation: pictures, formulas, and diagnoses of what went wrong in it."""
