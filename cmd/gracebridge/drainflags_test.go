package main

import (
	"fmt"
	"testing"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/trigger"
)

func TestWhichDrainTheFlagsAskFor(t *testing.T) {
	soon := deadline{time.Now().Add(time.Hour)}
	for name, test := range map[string]struct {
		flags      drainFlags
		setting    config.HandOver
		sharedUnit bool
		want       string
	}{
		"none":                       {drainFlags{}, config.AtPowerOff, false, "immediate "},
		"none, with handOver always": {drainFlags{}, config.Always, false, "planned planned"},
		"none, on a shared unit":     {drainFlags{}, config.AtPowerOff, true, "planned planned"},
		"--hand-over":                {drainFlags{handOver: true}, config.Never, false, "planned planned"},
		"--delete-emptydir-data":     {drainFlags{deleteData: true}, config.Never, false, "planned discarding"},
		"--keep-kubelet":             {drainFlags{keepKubelet: true}, config.Never, false, "keepKubelet planned"},
		"--then reboot":              {drainFlags{then: "reboot"}, config.AtPowerOff, true, "planned "},
		"--then poweroff":            {drainFlags{then: "poweroff"}, config.AtPowerOff, false, "planned unplanned"},
		"--deadline":                 {drainFlags{powerCut: soon, then: "poweroff"}, config.AtPowerOff, true, "planned "},
		"--deadline --hand-over":     {drainFlags{powerCut: soon, handOver: true}, config.AtPowerOff, false, "planned expected"},
	} {
		settings := config.Default()
		settings.HandOver = test.setting
		request := test.flags.request(trigger.NewNode(settings, config.PathsUnder(t.TempDir()), nil), test.sharedUnit)
		if got := fmt.Sprint(request.Kind, " ", request.Departure); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
