// Serves Google's fake Pub/Sub on a free loopback port, and prints its address.
package main

import (
	"fmt"

	"cloud.google.com/go/pubsub/pstest"
)

func main() {
	fmt.Println(pstest.NewServer().Addr)
	select {}
}
