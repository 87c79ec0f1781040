"""What several charts share: panels, lines, dots, colours and wording."""
