package term

import (
	"strings"
	"testing"
)

func TestPrint(t *testing.T) {
	rows := []Row{{Cells: []string{"trainer-7d9c5b6f4-x2x9q", "ok"}, Colour: Green}, {Cells: []string{"a\x1b[2J\n\u009b\u202e", ""}}}
	for terminal, want := range map[Terminal]string{
		{}:                        "POD                      STATE\ntrainer-7d9c5b6f4-x2x9q  ok\n" + `a\x1b[2J\n\u009b\u202e` + "\n",
		{Width: 18, Colour: true}: "POD          STATE\ntrain…x2x9q  \x1b[32mok\x1b[0m\n" + `a\x1b…u202e` + "\n",
	} {
		var out strings.Builder
		terminal.Writer = &out
		if err := terminal.Print([]string{"POD", "STATE"}, rows); err != nil || out.String() != want {
			t.Errorf("got %q, %v\nwant %q", out.String(), err, want)
		}
	}
}
