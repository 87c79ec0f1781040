"""What several charts share: panels, lines, colours and wording."""
