package term

import (
	"encoding/json"
	"strings"
	"testing"
)

const hostile = "é\x1b\u007f\u009b\u202e\U000e0001\n\\"

func TestJSONEscapesWhatATerminalActsOn(t *testing.T) {
	var out strings.Builder
	var back string
	if err := WriteJSON(&out, hostile); err != nil || json.Unmarshal([]byte(out.String()), &back) != nil || back != hostile ||
		out.String() != `"é\u001b\u007f\u009b\u202e\udb40\udc01\n\\"`+"\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
