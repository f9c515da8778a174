"""From raw feature rows to narrow, centred rows: scaling, then reduction, fitted on a sample."""
