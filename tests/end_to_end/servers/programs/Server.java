import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.ReentrantLock;

/** A request's query is the port of a slow backend. */
public class Server {
    static final Object ledger = new Object();
    static final ReentrantLock journal = new ReentrantLock();

    static void fetchRates(int port) throws IOException {
        try (Socket backend = new Socket(InetAddress.getLoopbackAddress(), port)) {
            backend.getOutputStream().write("GET / HTTP/1.0\r\n\r\n".getBytes());
            backend.getInputStream().readAllBytes();
        }
    }

    static void postEntry() throws InterruptedException {
        synchronized (ledger) {
            Thread.sleep(20);
        }
    }

    static void appendLine() throws InterruptedException {
        journal.lock();
        try {
            Thread.sleep(20);
        } finally {
            journal.unlock();
        }
    }

    public static void main(String[] arguments) throws IOException {
        var server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        server.setExecutor(Executors.newFixedThreadPool(8));
        server.createContext("/", exchange -> {
            try (exchange) {
                switch (exchange.getRequestURI().getPath()) {
                    case "/rates" -> fetchRates(Integer.parseInt(exchange.getRequestURI().getQuery()));
                    case "/ledger" -> postEntry();
                    case "/journal" -> appendLine();
                }
                exchange.sendResponseHeaders(200, -1);
            } catch (InterruptedException error) {
                throw new IOException(error);
            }
        });
        server.start();
        System.out.println("port=" + server.getAddress().getPort());
    }
}
