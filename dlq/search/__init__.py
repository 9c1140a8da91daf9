"""Finding entries by what they hold. Only masked text is indexed or matched."""
