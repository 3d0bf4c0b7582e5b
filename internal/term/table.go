// Package term formats tables, durations and untrusted text for people.
package term

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	xterm "golang.org/x/term"
)

// Colour is an SGR parameter.
type Colour string

// The colours of verdicts.
const (
	Plain  Colour = ""
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
)

// Terminal is where output goes.
type Terminal struct {
	io.Writer
	// Width is zero where there is no limit.
	Width  int
	Colour bool
}

// Detect finds out whether w is a terminal, and what kind.
func Detect(w io.Writer) Terminal {
	t := Terminal{Writer: w}
	if file, ok := w.(*os.File); ok && xterm.IsTerminal(int(file.Fd())) {
		t.Width, _, _ = xterm.GetSize(int(file.Fd()))
		t.Colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	}
	return t
}

// Paint colours the text, if the terminal takes colour.
func (t Terminal) Paint(colour Colour, text string) string {
	if !t.Colour || colour == Plain {
		return text
	}
	return "\x1b[" + string(colour) + "m" + text + "\x1b[0m"
}

// Redraws reports whether lines can be drawn over.
func (t Terminal) Redraws() bool { return t.Width > 1 && os.Getenv("TERM") != "dumb" }

// Erase takes back the last lines.
func (t Terminal) Erase(lines int) {
	if lines > 0 {
		fmt.Fprintf(t, "\x1b[%dF\x1b[J", lines)
	}
}

// Clean spells out the characters that a terminal would act on.
func Clean(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Row is a line of a table. Its colour is that of its last cell.
type Row struct {
	Cells  []string
	Colour Colour
}

// Print writes a table, cutting its widest columns until it fits.
func (t Terminal) Print(header []string, rows []Row) error {
	const (
		gap       = 2
		narrowest = 4
		// widest fits a pod's namespace and name. Every row is padded to it, so one long cell would swell the whole table.
		widest = 320
	)
	rows = append([]Row{{Cells: header}}, rows...)
	widths := make([]int, len(header))
	total := gap * (len(header) - 1)
	for _, row := range rows {
		for i, cell := range row.Cells {
			widths[i] = max(widths[i], min(utf8.RuneCountInString(Clean(cell)), widest))
		}
	}
	for _, width := range widths {
		total += width
	}
	for ; t.Width > 0 && total > t.Width && slices.Max(widths) > narrowest; total-- {
		widths[slices.Index(widths, slices.Max(widths))]--
	}

	b := bufio.NewWriter(t)
	for _, row := range rows {
		var line string
		for i, cell := range row.Cells {
			text := []rune(Clean(cell))
			// Pods' names differ at both ends, so the middle goes.
			if width := widths[i]; len(text) > width {
				text = slices.Concat(text[:width/2], []rune("…"), text[len(text)-(width-1)/2:])
			}
			if i == len(row.Cells)-1 {
				line += t.Paint(row.Colour, string(text))
			} else {
				line += string(text) + strings.Repeat(" ", widths[i]-len(text)+gap)
			}
		}
		fmt.Fprintln(b, strings.TrimRight(line, " "))
	}
	return b.Flush()
}
