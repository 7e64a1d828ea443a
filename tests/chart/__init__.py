"""This file makes pytest end the fixtures with package scope after the directory's last test."""
