"""Stages that fetch files from the web and from the Hugging Face hub."""
