"""What describes a cluster: its terms, name, members and neighbours. Also the report's map and loss curve."""
