// Command go is a host plugin that delivers each due task as a reminder. It
// prints a line where a real one would send a chat message, and uses nothing of
// the project but the generated API.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func main() {
	socket, err := adminSocket()
	if err != nil {
		log.Fatal(err)
	}
	if _, err := os.Stat(socket); err != nil {
		log.Printf("waiting for an authority at %s; authority status prints the socket to use", socket)
	}
	// The socket needs no TLS: the authority checks that its peer is the same user.
	conn, err := grpc.NewClient("unix:"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	if err != nil {
		log.Fatal(err)
	}
	admin := pb.NewAdminServiceClient(conn)
	for {
		log.Printf("connecting again after: %v", remind(context.Background(), admin))
		time.Sleep(time.Second)
	}
}

// adminSocket is the program's argument, or else the socket that the authority names.
func adminSocket() (string, error) {
	if len(os.Args) > 1 {
		return os.Args[1], nil
	}
	var status pb.StatusResponse
	cmd := exec.Command("authority", "status", "--json")
	cmd.Stderr = os.Stderr
	output, err := cmd.Output() // while the authority is down, it fails and still prints
	if invalid := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(output, &status); invalid != nil {
		return "", fmt.Errorf("authority status named no socket: %w", cmp.Or(err, invalid))
	}
	return status.GetAdminSocket(), nil
}

// remind takes dispatches until the stream ends.
func remind(ctx context.Context, admin pb.AdminServiceClient) error {
	ctx, closeStream := context.WithCancel(ctx)
	defer closeStream()
	stream, err := admin.DispatchTasks(ctx, &pb.DispatchTasksRequest{MaxRunning: 1})
	if err != nil {
		return err
	}
	for {
		dispatch, err := stream.Recv()
		if err != nil {
			return err
		}
		report := &pb.ReportDispatchRequest{DispatchId: dispatch.GetDispatchId(), Succeeded: true}
		if err := deliver(dispatch.GetTask()); err != nil {
			report.Succeeded, report.Detail = false, err.Error()
		}
		// The next dispatch comes once this one is reported.
		if _, err := admin.ReportDispatch(ctx, report); err != nil {
			return err
		}
	}
}

func deliver(task *pb.Task) error {
	if task.GetScript() != "" {
		return fmt.Errorf("task %s has a script, which may only run in its group's container", task.GetId())
	}
	// An agent wrote the prompt; %q keeps it from acting on the terminal.
	_, err := fmt.Printf("to %s: %q\n", task.GetChatJid(), task.GetPrompt())
	return err
}
