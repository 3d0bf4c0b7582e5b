// Package wire is the protocol between a scenario and the agent on its node.
// Each stream on the serial line begins with a Request, in JSON.
package wire

// Ready is the byte that the agent sends before it takes streams.
const Ready = '!'

// Request asks for a script to be run, or for the stream to be connected to an address.
type Request struct {
	Script string
	Stdin  []byte

	Network, Address string
}

// Result answers a Request with a Script.
type Result struct {
	Stdout, Stderr string
	Status         int
}
