import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.util.concurrent.Executors;

/** A request's query is the port of a slow backend. */
public class Server {
    static void fetchRates(int port) throws IOException {
        try (Socket backend = new Socket(InetAddress.getLoopbackAddress(), port)) {
            backend.getOutputStream().write("GET / HTTP/1.0\r\n\r\n".getBytes());
            backend.getInputStream().readAllBytes();
        }
    }

    public static void main(String[] arguments) throws IOException {
        var server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        server.setExecutor(Executors.newFixedThreadPool(4));
        server.createContext("/", exchange -> {
            try (exchange) {
                fetchRates(Integer.parseInt(exchange.getRequestURI().getQuery()));
                exchange.sendResponseHeaders(200, -1);
            }
        });
        server.start();
        System.out.println("port=" + server.getAddress().getPort());
    }
}
