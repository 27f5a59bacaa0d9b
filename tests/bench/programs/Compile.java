import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.stream.Stream;
import javax.tools.ToolProvider;

/** Usage: Compile FOLDER. For each line of its input, compiles the folder's sources many times. */
public class Compile {
    static void round(String[] arguments) {
        for (int time = 0; time < 10; time++) {
            if (ToolProvider.getSystemJavaCompiler().run(null, null, null, arguments) != 0) System.exit(1);
        }
    }

    public static void main(String[] folder) throws Exception {
        Stream<String> files = Files.walk(Paths.get(folder[0])).map(Object::toString).filter(it -> it.endsWith(".java"));
        String[] arguments = Stream.concat(Stream.of("-proc:none", "-d", "classes"), files).toArray(String[]::new);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (int number = 1; input.readLine() != null; number++) {
            long start = System.nanoTime();
            round(arguments);
            System.out.println("round " + number + " " + (System.nanoTime() - start));
        }
    }
}
