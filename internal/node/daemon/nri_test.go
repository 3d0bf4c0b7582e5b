package daemon

import (
	"testing"
	"time"
)

func TestWhenRegisteringIsSafe(t *testing.T) {
	for moment, want := range map[nriMoment]bool{
		{socketAge: time.Hour}:                                       false,
		{socketAge: -time.Hour}:                                      false,
		{socketAge: time.Second}:                                     true,
		{socketAge: time.Hour, kubeletStopped: true}:                 true,
		{socketAge: time.Hour, noContainersAlive: true}:              true,
		{socketAge: time.Hour, kubeletStopped: true, draining: true}: false,
	} {
		if got := moment.safe(); got != want {
			t.Errorf("%+v: got %t", moment, got)
		}
	}
}
