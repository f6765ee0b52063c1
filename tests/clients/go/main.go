// Go's Redis libraries as a tenant. Usage: clients LIBRARY URL TENANT
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"reflect"
	"time"
)

var input = bufio.NewScanner(os.Stdin)

func main() {
	log.SetFlags(log.Lshortfile)
	libraries := map[string]func(ctx context.Context, url, tenant string){
		"go-redis": useGoRedis,
		"rueidis":  useRueidis,
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	libraries[os.Args[1]](ctx, os.Args[2], os.Args[3])
}

// meet waits until the other tenant's program has come as far.
func meet() {
	fmt.Println("meet")
	input.Scan()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func expect[T any](expected, actual T) {
	if !reflect.DeepEqual(expected, actual) {
		log.Panicf("expected %v, got %v", expected, actual)
	}
}
