"""MongoDB's documents: rows with no fixed columns, whose events may tell only a part of them."""
