package term

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
)

// WriteJSON prints a value for both programs and people. encoding/json leaves some characters
// raw that a terminal acts on, such as U+009B and U+202E. Their escapes decode to the same text.
func WriteJSON[T any](w io.Writer, value T) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s\n", escapeUnprintable(encoded))
	}
	return err
}

// escapeUnprintable takes text in which such characters appear only between double quotes.
func escapeUnprintable(text []byte) []byte {
	var escaped bytes.Buffer
	for _, r := range string(text) {
		if r == '\n' || unicode.IsPrint(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.Bytes()
}
