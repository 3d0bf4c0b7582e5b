package install

import (
	"strings"
	"testing"

	"gracebridge/internal/config"
)

func TestRemoteControlIsSetInTheFile(t *testing.T) {
	in := &Installer{Paths: config.PathsUnder(t.TempDir())}
	if edited, err := in.editedConfig(Options{RemoteControl: new(false)}); edited != nil || err != nil {
		t.Errorf("want no file for the default; got %q, %v", edited, err)
	}
	for before, kept := range map[string]string{
		"":                                  "",
		"# mine":                            "# mine",
		"---\n":                             "",
		"\ufeffinhibit: true\r\n":           "inhibit: true",
		"remoteControl: false # why\n":      "# why",
		`{"inhibit": true}`:                 "inhibit",
		"# top\nlogging:\n  level: debug\n": "# top\nlogging:\n  level: debug",
	} {
		edited, err := in.editedConfig(Options{NewConfig: []byte(before), RemoteControl: new(true)})
		check(t, err)
		if c, err := config.Parse(edited, config.Detected{}); err != nil || !c.RemoteControl || !strings.Contains(string(edited), kept) {
			t.Errorf("%q: got %q, %v; want remoteControl on, and %q kept", before, edited, err, kept)
		}
	}
}

func TestTheNotifyURLIsSetInTheFile(t *testing.T) {
	in, url := &Installer{Paths: config.PathsUnder(t.TempDir())}, config.SecretURL("https://a/#b: c")
	for _, before := range []string{"", "notify:", "notify: {url: 'http://old'}", "notify.url: http://old"} {
		edited, err := in.editedConfig(Options{NewConfig: []byte(before), NotifyURL: &url, RemoteControl: new(true)})
		check(t, err)
		if c, err := config.Parse(edited, config.Detected{}); err != nil || c.Notify.URL != url || !c.RemoteControl {
			t.Errorf("%q: got %q, %v; want both settings", before, edited, err)
		}
	}
}
