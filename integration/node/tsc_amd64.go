package node

func readTSC() int64
