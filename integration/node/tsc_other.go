//go:build !amd64

package node

func readTSC() int64 { return 0 }
