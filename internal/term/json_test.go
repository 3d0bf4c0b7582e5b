package term

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"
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

func TestYAMLEscapesThemToo(t *testing.T) {
	type fields struct {
		Text   string  `json:"text"`
		Word   string  `json:"word"`
		Number Seconds `json:"number"`
	}
	var out strings.Builder
	var back fields
	value := fields{hostile, "no", Seconds(2_000_000 * time.Second)}
	if err := WriteYAML(&out, value); err != nil || yaml.UnmarshalStrict([]byte(out.String()), &back) != nil || back != value ||
		Clean(strings.ReplaceAll(out.String(), "\n", "")) != strings.ReplaceAll(out.String(), "\n", "") || !strings.HasPrefix(out.String(), "number: 2000000\n") {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
